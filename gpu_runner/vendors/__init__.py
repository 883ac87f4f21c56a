"""The vendors' libraries, which are timed beside our kernels as `vendor_*` families."""
