//! firehaul-sandbox
