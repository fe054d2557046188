//! A gfx942 interpreter.
