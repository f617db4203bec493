//! Name lookups in the static binary.

/// Has a static binary look hosts up in `/etc/hosts` and DNS, as kubeadm does, and users in `/etc/passwd`.
///
/// For any other source in `nsswitch.conf`, static glibc loads the host's module and a second C library with it, which
/// can crash the process. It has these two built in. Call this before any thread starts.
#[allow(unsafe_code, reason = "glibc has no other way to overrule nsswitch.conf")]
pub fn load_no_modules() {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: the declaration is that of <nss.h>, and both strings are static and end in NUL.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}
