fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Relocating a position-independent binary of this size takes as long as all the rest of a dispatch.
    let is_gnu_linux = std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu"));
    if is_gnu_linux && std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
