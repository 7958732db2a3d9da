//! The cache engine.

#![no_std]
