"""The toolkit that plugins share: plain functions of matrices, written once for every arithmetic.

Import from the modules themselves, so that a solve loads only what it uses.
"""
