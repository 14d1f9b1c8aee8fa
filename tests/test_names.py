import ast
from collections import Counter
from pathlib import Path

import rowpack


def test_no_class_name_is_used_twice():
    names = Counter(
        node.name.lstrip("_")
        for path in Path(rowpack.__file__).parent.rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
