"""Every question that blocks the window. Call them as ``dialogs.name`` so that tests can answer."""

from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QApplication,
    QColorDialog,
    QFileDialog,
    QInputDialog,
    QLabel,
    QMessageBox,
    QWidget,
)


def _box(parent: QWidget | None, text: str, icon: QMessageBox.Icon) -> QMessageBox:
    box = QMessageBox(icon, "octclf", "", parent=parent or QApplication.activeWindow())
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(text)
    box.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    return box


def tell(parent: QWidget | None, text: str) -> None:
    """Show a message until the user has read it."""
    _box(parent, text, QMessageBox.Icon.NoIcon).exec()


def confirm(parent: QWidget | None, text: str, action: str) -> bool:
    """Ask whether to go on. ``action`` is the text of the button that does, such as "Remove"."""
    box = _box(parent, text, QMessageBox.Icon.NoIcon)
    agree = box.addButton(action, QMessageBox.ButtonRole.AcceptRole)
    box.setDefaultButton(box.addButton(QMessageBox.StandardButton.Cancel))
    box.exec()
    return box.clickedButton() is agree


def _ask(dialog: QInputDialog, question: str) -> str | None:
    dialog.setWindowTitle("octclf")
    dialog.setLabelText(question)
    for label in dialog.findChildren(QLabel):
        label.setTextFormat(Qt.TextFormat.PlainText)
    return dialog.textValue() if dialog.exec() else None


def ask_text(parent: QWidget | None, question: str, text: str = "") -> str | None:
    """Ask for a line of text. Like those below, it returns ``None`` on Cancel."""
    dialog = QInputDialog(parent)
    dialog.setTextValue(text)
    return _ask(dialog, question)


def ask_choice(parent: QWidget | None, question: str, choices: list[str]) -> str | None:
    dialog = QInputDialog(parent)
    dialog.setComboBoxItems(choices)
    return _ask(dialog, question)


def ask_colour(parent: QWidget | None, title: str, colour: str) -> str | None:
    chosen = QColorDialog.getColor(QColor(colour), parent, title)
    return chosen.name() if chosen.isValid() else None


def open_file(parent: QWidget | None, title: str, filters: str = "") -> Path | None:
    """Ask for a file. ``filters`` are Qt's, such as ``Tables (*.csv *.xlsx)``."""
    name, _ = QFileDialog.getOpenFileName(parent, title, "", filters)
    return Path(name) if name else None


def open_files(parent: QWidget | None, title: str, filters: str = "") -> list[Path]:
    names, _ = QFileDialog.getOpenFileNames(parent, title, "", filters)
    return [Path(name) for name in names]


def open_folder(parent: QWidget | None, title: str) -> Path | None:
    name = QFileDialog.getExistingDirectory(parent, title)
    return Path(name) if name else None


def save_file(
    parent: QWidget | None, title: str, suggested: Path | str, filters: str = ""
) -> Path | None:
    """Ask where to write. A name typed without an ending gets that of ``suggested``."""
    dialog = QFileDialog(parent, title, str(suggested), filters)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(Path(suggested).suffix)
    return Path(dialog.selectedFiles()[0]) if dialog.exec() else None
