"""What makes a project into a plugin. `semel_main` runs it once, during the build.

The plugin is a snapshot of the interpreter's memory at the end of the build, and runs without a
file system. So `imports` loads what functions will import, and `bundle` copies into `files` what
they may still read.
"""
