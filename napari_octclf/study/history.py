"""Who changed which label, and when."""

import json
from dataclasses import dataclass
from datetime import datetime

from napari_octclf.study.study import Study


@dataclass(frozen=True)
class LabelChange:
    """One region's change. A class is ``None`` where the region was not there."""

    time: datetime
    author: str
    action: str
    region_id: int
    patient: str
    before: str | None
    after: str | None


def label_history(study: Study, most: int = 5000) -> list[LabelChange]:
    """List the latest changes to regions, newest first. Removed items keep their last names."""
    with study.database.decoding():
        return _label_changes(study, most)


def _label_changes(study: Study, most: int) -> list[LabelChange]:
    rows = study.database.run(
        "SELECT table_name, row_id, coalesce(after, before) FROM history "
        "WHERE table_name IN ('classes', 'patients', 'specimens', 'scans', 'slides') ORDER BY id"
    )
    last = {(table, id_): json.loads(record) for table, id_, record in rows}
    last["classes", study.state.exclude_class.id] = {"name": study.state.exclude_class.name}

    def class_name(class_id: int | None) -> str | None:
        return None if class_id is None else last["classes", class_id]["name"]

    def patient(scan_id: int | None, slide_id: int | None) -> str:
        item = last["slides", slide_id] if scan_id is None else last["scans", scan_id]
        return str(last["patients", last["specimens", item["specimen_id"]]["patient_id"]]["name"])

    changes = study.database.run(
        "SELECT time, author, action, row_id, "
        "json_extract(before, '$.class_id'), json_extract(after, '$.class_id'), "
        "json_extract(coalesce(after, before), '$.scan_id'), "
        "json_extract(coalesce(after, before), '$.slide_id') "
        "FROM history WHERE table_name = 'regions' ORDER BY id DESC LIMIT ?",
        most,
    )
    return [
        LabelChange(
            datetime.fromisoformat(time),
            *(author, action, id_, patient(scan, slide), class_name(old), class_name(new)),
        )
        for time, author, action, id_, old, new, scan, slide in changes
    ]
