"""The pages for people, the downloads and the API's rows. A child of the daemon makes them.

web/page_process.py starts the child, and process.py is its program. A page asks its questions in content.py,
and the template of its name shows the answers. The pages work without their script, and load nothing from
elsewhere.
"""
