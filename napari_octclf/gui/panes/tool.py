"""What takes the mouse on the panes."""

from typing import TYPE_CHECKING

from napari_octclf.gui.panes.frame import Point

if TYPE_CHECKING:
    from napari_octclf.gui.panes.pane import Pane


class Tool:
    """Override what the tool needs. Points are (x, y) in the pixels of the pane's frame.

    The wheel always zooms. A drag pans, unless it is with the left button and ``grab`` takes it.
    """

    # Shown under the panes while the tool is in use.
    hint = ""

    def click(self, pane: "Pane", point: Point) -> None:
        """The left button was pressed and released in one place."""

    def double_click(self, pane: "Pane", point: Point) -> None:
        """Comes after the ``click`` of its first half."""

    def right_click(self, pane: "Pane", point: Point) -> None:
        """The right button was pressed and released in one place."""

    def grab(self, pane: "Pane", point: Point) -> bool:
        """A drag is starting from ``point``. Return true to get its ``drag`` and ``drop``."""
        return False

    def drag(self, pane: "Pane", point: Point) -> None:
        """The pointer moved during a drag that was taken."""

    def drop(self, pane: "Pane", point: Point) -> None:
        """A drag that was taken has ended."""

    def hover(self, pane: "Pane", point: Point | None) -> None:
        """The pointer moved with no button down, or left the pane."""

    def finish(self) -> None:
        """Enter was pressed."""

    def delete(self) -> bool:
        """Delete was pressed. Return true if that meant something to the tool."""
        return False

    def reset(self) -> None:
        """Forget anything half done: Escape was pressed, or the tool or the scan has changed."""
