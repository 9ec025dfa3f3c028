"""Questions about graphs. Nothing here changes one."""
