"""Prints a line for each file that is renamed into a directory: a commit is then under way."""

import ctypes
import os
import sys

IN_MOVED_TO = 0x80
libc = ctypes.CDLL(None)
events = libc.inotify_init()
assert libc.inotify_add_watch(events, os.fsencode(sys.argv[1]), IN_MOVED_TO) >= 0
while os.read(events, 4096):
    os.write(1, b"{}\n")
