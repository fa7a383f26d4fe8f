//! firehaul
