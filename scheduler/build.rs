fn main() {
    // `include_dir!` embeds the console's files, and Cargo does not track them by itself.
    println!("cargo::rerun-if-changed=console");
}
