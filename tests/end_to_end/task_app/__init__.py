"""This app's tasks leave marks in the data folder, for tests of the workers and the schedule."""
