"""The vendors' libraries, which are timed as the `vendor_*` families."""
