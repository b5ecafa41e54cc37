"""What runs inside a pytest process. PYTEST_DONT_REWRITE"""
