//! firehaul-qos
