"""`tensormill-frigate`: camera health and motion heatmaps beside an unmodified Frigate.

It is a program. Its flags, metrics, pages and files are stable; its modules are not.
"""
