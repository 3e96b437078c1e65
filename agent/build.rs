fn main() {
    // Cargo cannot see that the built-in packages are compiled in.
    println!("cargo::rerun-if-changed=../host-scripts");
}
