"""The little that the workspace adds to napari's look. Its colours suit both themes."""

STYLE = """
QLabel[role="title"] { font-size: 24pt; }
QLabel[role="heading"], QToolButton[role="fold"] { font-weight: bold; }
QLabel[role="hint"] { font-style: italic; }
QLabel[role="warning"] {
    background: rgba(230, 159, 0, 60); border-left: 3px solid #e69f00; padding: 4px;
}
QToolButton[role="fold"], QToolButton[role="fold"]:checked { border: none; background: none; }
QToolButton[role="close"] { border: none; background: none; padding: 0; font-size: 13pt; }
QToolButton[role="close"]:hover { color: #0a86cc; }
QPushButton { padding: 5px 8px; }
QPushButton[role="class"] { text-align: left; }
QPushButton:checked { background: #0072b2; color: white; }
QPushButton[role="primary"] { background: #0072b2; color: white; font-weight: bold; padding: 8px; }
QPushButton[role="primary"]:hover { background: #0a86cc; }
QPushButton[role="primary"]:disabled { background: rgba(128, 128, 128, 70); color: gray; }
QTabBar { background: transparent; border: none; }
QTabBar::tab { padding: 6px 7px; min-width: 0; background: transparent; border: none;
    border-bottom: 3px solid transparent; }
QTabBar::tab:selected { background: rgba(128, 128, 128, 50); border-bottom: 3px solid #0a86cc; }
QTabWidget::pane, QScrollArea { border: none; }
QAbstractItemView { selection-background-color: #0072b2; selection-color: white; }
QAbstractItemView::item:selected { background: #0072b2; color: white; }
QAbstractItemView::indicator { width: 13px; height: 13px; border: 1px solid gray; }
QAbstractItemView::indicator:checked { background: #0072b2; image: url("theme_dark:/check.svg"); }
#notice { background: black; }
#notice QLabel { background: black; color: white; }
#glass { background: transparent; }
"""
