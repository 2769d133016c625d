"""A site with a million results, for `bench/million.py`. All but `__main__` need Django set up."""
