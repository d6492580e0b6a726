"""The back end for Django's own tasks. Each queue is one of our tasks, and each result a call."""
