"""The pages for people, and the API's rows. A child of the daemon makes them: see web/page_process.py.

The pages work without their script, and load nothing from elsewhere. Each module that web/routes.py names
has a PAGE, which says what its address may hold, and gathers what the template of its name shows.
"""
