"""Ways to damage a file, and to find the one that a record has stored."""

import contextlib
import os
import sqlite3


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path, offset=None):
    """Changes one bit and keeps the file's size and time, as a failing disk would."""
    info, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2 if offset is None else offset] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))


def remove(path):
    path.unlink()


def query(data_dir, sql, *values):
    with contextlib.closing(sqlite3.connect(data_dir / "calibd.db")) as database, database:
        return database.execute(sql, values).fetchall()


def stored(daemon, owner, role):
    sql = "SELECT sha256 FROM files WHERE owner = ? AND role = ?"
    [(digest,)] = query(daemon.data_dir, sql, owner, role)
    return daemon.data_dir / "files" / digest
