import ast
import random
import sysconfig
from pathlib import Path

import pytest

from orchestrator.agent.container.sources.source_file import SourceFile

STANDARD_LIBRARY = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))


@pytest.mark.parametrize("path", random.Random(0).sample(STANDARD_LIBRARY, 25), ids=lambda path: path.name)
def test_parsing_by_the_piece_agrees_with_parsing_the_whole(path):
    file = SourceFile(str(path))
    whole = [node for node in ast.walk(ast.parse(file.source)) if isinstance(node, (ast.Raise, ast.Assign))]
    for expected in whole:
        block = file.block_at(file.offset_of(expected.lineno) + expected.col_offset)
        same_line = [node for node in block.nodes if getattr(node, "lineno", 0) == expected.lineno]
        assert ast.dump(expected, include_attributes=True) in [
            ast.dump(node, include_attributes=True) for node in same_line if type(node) is type(expected)
        ]
