"""Adds the welcome screen, the worklist, case records, readers and their menus to the window."""

from functools import partial
from typing import cast

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAction, QMenu, QWidget

from napari_octclf.gui.dialogs import guarded
from napari_octclf.gui.help import add_help
from napari_octclf.gui.layout import STEPS, Menus
from napari_octclf.gui.session import Selection
from napari_octclf.gui.study.cases import CasesPage
from napari_octclf.gui.study.opening import (
    TITLE,
    CacheDialog,
    HistoryPage,
    Opener,
    Welcome,
    recent_studies,
)
from napari_octclf.gui.study.readers import (
    AgreementPage,
    ReaderBar,
    SettleBar,
    make_copy,
    merge_copy,
)
from napari_octclf.gui.study.trials import LockedTestPage, ReaderStudyPage, Sitting
from napari_octclf.gui.study.worklist import Worklist, add_scan_actions, add_undo
from napari_octclf.gui.widgets import label, literal, set_lines
from napari_octclf.gui.workspace import Workspace
from napari_octclf.study.cases import toggle_reviewed

_LEARNING_STEPS = ("Train", "Predict")


def install(workspace: Workspace) -> None:
    session, desk, menus = workspace.session, workspace.desk, workspace.menu_bar
    opener = Opener(session, desk)
    workspace.paths_offered.connect(opener.take)
    opener.files_dropped.connect(workspace.files_dropped)
    _add_study_menu(menus, session, opener)
    harmless = workspace.menu_bar.menus["Study"].actions()
    _add_welcome(workspace, opener)
    add_undo(session, desk, menus)
    history = HistoryPage(session, desk, workspace.pictures)
    telling = workspace.menu_bar.add_action(
        "Edit", "Who changed which label", lambda: workspace.pages.show_page(TITLE, history)
    )
    _add_notices(workspace)
    worklist = _add_worklist(workspace)
    _add_cases(workspace, worklist)
    _add_readers(workspace, worklist)
    harmless.append(_add_trials(workspace))
    _hide_while_blind(workspace, [telling, *worklist.table.actions()], harmless)
    add_help(workspace)
    workspace.menu_bar.add_action(
        "Tools", "Cache…", lambda: CacheDialog(desk, session.require_study()).open()
    )


def _add_study_menu(menus: Menus, selection: Selection, opener: Opener) -> None:
    menus.add_action("Study", "New study…", opener.new, needs_study=False)
    menus.add_action("Study", "Open a study…", opener.choose, needs_study=False)
    recent = QMenu("Recent studies", menus)
    menus.menus["Study"].addMenu(recent)

    def list_recent() -> None:
        recent.clear()
        for folder in recent_studies():
            recent.addAction(literal(str(folder)), guarded(menus, partial(opener.open, folder)))

    recent.aboutToShow.connect(list_recent)
    menus.add_action("Study", "Try the demo (simulated)", opener.demo, needs_study=False)
    menus.add_action(
        "Study",
        "Restore a backup…",
        lambda: opener.restore(selection.require_study().folder),
    )
    menus.add_action("Study", "Close the study", opener.close)
    menus.menus["Study"].addSeparator()


def _add_welcome(workspace: Workspace, opener: Opener) -> None:
    welcome = Welcome(opener)
    workspace.screens.addWidget(welcome)

    def switch() -> None:
        closed = workspace.session.study is None
        workspace.screens.setCurrentWidget(welcome if closed else workspace.columns)
        workspace.setFocus()
        if closed:
            welcome.list_recent()

    workspace.session.study_changed.connect(switch)
    switch()


def _add_notices(workspace: Workspace) -> None:
    session = workspace.session
    name, simulated = label(role="heading"), label("Simulated data", "warning")
    read_only = label("Read-only folder: you can look, but changes cannot be saved.", "warning")
    no_backup = label(role="warning")
    for notice in (name, simulated, read_only, no_backup):
        workspace.side.addWidget(notice)
    empty = label(
        "This study has no scans yet.\nDrop scan files, folders or a table that lists them here."
    )
    empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
    workspace.stage.addWidget(empty, 1)

    def enter_study() -> None:
        name.setText(session.study.name if session.study else "")
        read_only.setVisible(session.study is not None and session.study.read_only)

    def follow_state() -> None:
        scans = session.state.scans.values()
        simulated.setVisible(session.state.simulated)
        everything = all(scan.simulated for scan in scans)
        simulated.setText("Simulated data" if everything else "Some scans are simulated")
        problem = session.study and session.study.backup_problem
        set_lines(no_backup, [problem] if problem else [])
        empty.setVisible(not scans)
        workspace.pictures.setVisible(bool(scans))

    session.study_changed.connect(enter_study)
    session.state_changed.connect(follow_state)


def _add_worklist(workspace: Workspace) -> Worklist:
    worklist = Worklist(
        workspace.session, workspace.session.learning.scores, workspace.pictures.go_to
    )
    workspace.side.addWidget(worklist, 1)
    session = workspace.session
    session.settled.connect(lambda: session.prepare_ahead(worklist.neighbour()))
    workspace.menu_bar.menus["Edit"].addSeparator()
    worklist.table.addActions(add_scan_actions(session, workspace.desk, workspace.menu_bar))
    workspace.menu_bar.menus["Edit"].addSeparator()
    workspace.menu_bar.add_action("View", "Next scan", lambda: worklist.step(1), "PgDown")
    workspace.menu_bar.add_action("View", "Previous scan", lambda: worklist.step(-1), "PgUp")
    workspace.menu_bar.add_action("View", "Search the worklist", worklist.search.setFocus, "Ctrl+F")
    return worklist


def _add_cases(workspace: Workspace, worklist: Worklist) -> None:
    session = workspace.session
    page = CasesPage(session, workspace.pictures.go_to)

    def toggle() -> None:
        specimen = session.state.specimens[session.require_scan().specimen_id]
        reviewed = specimen.status == "reviewed"
        with session.require_study().edit("Mark as reviewed" + " no longer" * reviewed) as edit:
            toggle_reviewed(edit, specimen)

    show = partial(workspace.pages.show_page, "Case records", page)
    workspace.menu_bar.add_action("Study", "Case records", show, "Ctrl+K")
    reviewed = workspace.menu_bar.add_action("Edit", "Reviewed, or not", toggle, "Ctrl+R")
    worklist.table.addAction(reviewed)


def _add_readers(workspace: Workspace, worklist: Worklist) -> None:
    session, desk = workspace.session, workspace.desk
    bar, page = ReaderBar(session), AgreementPage(session, desk)
    workspace.side.addWidget(bar)
    bar.scan_read.connect(lambda: worklist.step(1))
    workspace.stage.insertWidget(0, settling := SettleBar(session, workspace.pictures, desk))
    page.settling.connect(settling.start)
    add = workspace.menu_bar.add_action
    add("Edit", "I have read this scan", bar.mark_read, "Ctrl+D")
    add("Study", "Agreement between readers", partial(workspace.pages.show_page, "Agreement", page))
    add("Study", "Make a coded copy for a reader…", partial(make_copy, workspace, session, desk))
    add("Study", "Merge a coded copy…", partial(merge_copy, workspace, session, desk))


def _add_trials(workspace: Workspace) -> QAction:
    session = workspace.session
    workspace.columns.addWidget(sitting := Sitting(session, workspace.pictures))
    pages = {
        "Locked test": LockedTestPage(session, workspace.desk, session.learning.model),
        "Reader study": ReaderStudyPage(session, workspace.desk, workspace.training, sitting.start),
    }
    for title, page in pages.items():
        workspace.menu_bar.add_action(
            "Study", title, partial(workspace.pages.show_page, title, page)
        )
    hidden: list[QAction] = []

    def clear_the_desk(running: bool) -> None:
        """Leave only the pictures. A hidden action's key does not work either."""
        session.step.set("Review")
        for widget in (workspace.columns.widget(0), workspace.steps, workspace.menu_bar):
            cast(QWidget, widget).setVisible(not running)
        workspace.setAcceptDrops(not running)
        if running:
            hidden[:] = [action for action in workspace.actions() if action.isVisible()]
        for action in hidden:
            action.setVisible(not running)

    sitting.running.connect(clear_the_desk)
    return workspace.menu_bar.add_action("Study", "Take the reader study…", sitting.start)


def _hide_while_blind(
    workspace: Workspace, telling: list[QAction], harmless: list[QAction]
) -> None:
    """Leave a blind reader no way to results, exports, history or the model."""

    def follow() -> None:
        blind = workspace.session.blind.value
        others = [
            *workspace.menu_bar.menus["Study"].actions(),
            *workspace.menu_bar.menus["Tools"].actions(),
        ]
        for action in [*telling, *(each for each in others if each not in harmless)]:
            action.setVisible(not blind)
        if blind:
            workspace.pages.close_all()
            if workspace.session.step.value in _LEARNING_STEPS:
                workspace.session.step.set("Label")
        for step in _LEARNING_STEPS:
            workspace.steps.setTabVisible(STEPS.index(step), not blind)

    workspace.session.blind.changed.connect(follow)
