"""Running one test under torch's profiler. PYTEST_DONT_REWRITE"""
