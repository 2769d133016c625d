"""The Paretoboard site is a Django project with one package for each feature."""
