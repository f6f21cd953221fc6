//! The command line.

pub mod throwaway;
