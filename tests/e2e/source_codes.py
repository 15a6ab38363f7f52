"""Finds the error and warning codes in the source.

A code is a literal in the `code` argument of any function that has one, in a constant or table
whose name or member says `code`, or in the initializer of a cal_error. Any other argument must
plainly pass on an existing code, so that a new way to make one cannot go unnoticed.
"""

import re

from harness import ROOT

STRING = r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\''
CODE = r'"([a-z][a-z0-9_]*)"'
MACROS = {"cal_fail": 2, "cal_binding_note": 1}  # with the position of the code
PASSED_ON = r'(\w+(->|\.))?\w*code|cal_json_string_at\(.*, "code"\)|const char \*code|__VA_ARGS__'


def sources(*suffixes):
    for folder in ("server", "api", "storage", "engine", "deploy"):
        for path in sorted((ROOT / folder).rglob("*")):
            if path.suffix in suffixes and "build" not in path.relative_to(ROOT).parts:
                yield path


def arguments(text, start):
    """Those of the call whose opening bracket ends at `start`."""
    found, depth = [], 0
    for token in re.compile(STRING + r"|[][(){},]").finditer(text, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0 or (token[0] == "," and not depth):
            found.append(" ".join(text[start : token.start()].split()))
            start = token.end()
        if depth < 0:
            break
    return found


def find_in_c(texts):
    comments = re.compile(rf"({STRING})|/\*.*?\*/|^#define[^\n]*?\)", re.S | re.M)
    texts = [comments.sub(lambda match: match[1] or "", text) for text in texts]
    positions = dict(MACROS)
    for text in texts:
        for name, before in re.findall(r"(\w+)\(([^()]*)const char \*code[,)]", text):
            positions[name] = before.count(",")
    found = {"error": set(), "warning": set()}
    for text in texts:
        for call in re.finditer(rf"\b({'|'.join(positions)})\(", text):
            code = arguments(text, call.end())[positions[call[1]] :][:1]
            if code and not re.fullmatch(PASSED_ON, code[0]):
                literals = re.findall(CODE, code[0])
                assert literals, f"cannot tell which code {call[1]}() gets from {code[0]}"
                found["warning" if re.search("warn|note", call[1]) else "error"].update(literals)
        found["error"].update(re.findall(rf"code\[\] = {CODE}", text))
        found["error"].update(re.findall(rf"cal_error \w+ = \{{\s*CAL_\w+,\s*{CODE}", text))
        for rows in re.findall(r"\*code[,;][^{}]*\} \w+\[\] = (.*?)\};", text, re.S):
            found["error"].update(code for code in re.findall(CODE, rows) if "_" in code)
    return found


def find():
    """The sets of "error" and "warning" codes, of the program and of the Python client."""
    found = find_in_c([path.read_text() for path in sources(".c", ".h")])
    for path in sources(".py"):
        found["error"].update(re.findall(rf"CalibdError\(\s*{CODE}", path.read_text()))
    return found
