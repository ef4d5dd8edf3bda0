"""Questions put to the store. The commands, the pages and the API all ask here, so they cannot disagree.

A query reads only what is committed, and filters before it limits.
"""
