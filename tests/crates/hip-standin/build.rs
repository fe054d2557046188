//! Keeps the library mapped after `dlclose`, since its threads may still be running.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
