//! The `semel` binary. It sets the allocator, and hands over to the command line.

/// Records are allocated on one thread and freed on another, which is slow in glibc's allocator.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Where the system hands out huge pages unasked, they would add to the memory and not to the speed.
#[cfg(target_os = "linux")]
#[unsafe(export_name = "malloc_conf")]
static ALLOCATOR_OPTIONS: &[u8; 10] = b"thp:never\0";

fn main() -> std::process::ExitCode {
    semel::cli::main()
}
