"""Every question that a command, a page or a message can ask, each in a module of its own.

question.py says what a question is, view.py what a viewer may see, and client.py how to ask.
"""
