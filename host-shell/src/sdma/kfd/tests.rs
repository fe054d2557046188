use super::*;
use std::io::Write;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

#[test]
fn a_gpu_is_found_by_its_pci_address() {
    let topology = tempfile::tempdir().unwrap();
    for (node, simds, domain, location) in
        [(0, 0, 0, 0), (2, 1216, 0, 0xc100), (5, 1216, 1, 0xc100), (7, 1216, 0, 0x0509)]
    {
        let folder = topology.path().join(node.to_string());
        std::fs::create_dir(&folder).unwrap();
        let text = format!("simd_count {simds}\nlocation_id {location}\ndomain {domain}\n");
        std::fs::write(folder.join("properties"), text).unwrap();
    }
    let found = ["0000:c1:00.0", "0001:c1:00.0", "0000:05:01.1", "0000:00:00.0", "c1:00"];
    assert_eq!(
        found.map(|pci| node_at(topology.path(), pci)),
        [Some(2), Some(5), Some(7), None, None]
    );
}

#[test]
fn a_link_gets_the_first_engine_that_is_recommended_for_it() {
    let topology = tempfile::tempdir().unwrap();
    for (link, to, mask) in [(0, 0, 3), (1, 3, 0xc0), (2, 4, 0)] {
        let folder = topology.path().join(format!("2/io_links/{link}"));
        std::fs::create_dir_all(&folder).unwrap();
        let text = format!("node_from 2\nnode_to {to}\nrecommended_sdma_engine_id_mask {mask}\n");
        std::fs::write(folder.join("properties"), text).unwrap();
    }
    assert_eq!([3, 4, 5].map(|to| engine_for_link(topology.path(), 2, to)), [Some(6), None, None]);
}

#[test]
fn a_missing_library_is_named() {
    let error = Queue::create("/nonexistent/libhsakmt.so".as_ref(), 3, None, 4096).err().unwrap();
    assert!(error.to_string().contains(LIBRARY), "{error}");
}

#[test]
fn the_calls_match_the_header_and_a_failed_set_up_leaks_nothing() {
    // Where Debian's libhsakmt-dev and ROCm put the header.
    let folders = ["/usr/include", "/usr/include/hsakmt", "/opt/rocm/include/hsakmt"];
    let Some(headers) =
        folders.into_iter().find(|folder| Path::new(folder).join("hsakmt.h").exists())
    else {
        assert!(std::env::var_os("WAVEBELL_NO_SKIPS").is_none(), "hsakmt.h is not installed");
        let why = b"skipped the hsakmt test: hsakmt.h is not installed\n";
        return std::io::stderr().write_all(why).unwrap();
    };
    let folder = tempfile::tempdir().unwrap();
    let (source, path) = (folder.path().join("mock.c"), folder.path().join("mock.so"));
    std::fs::write(&source, include_str!("mock.c")).unwrap();
    let mut cc = Command::new("cc");
    assert!(
        cc.args(["-shared", "-fPIC", "-I", headers, "-o"])
            .args([&path, &source])
            .status()
            .unwrap()
            .success()
    );
    // SAFETY: the library is the mock, and the three are its integers, which only this thread uses.
    unsafe {
        let mock = Library::new(&path).unwrap();
        let [fail_at, calls, held] = ["fail_at", "calls", "held"]
            .map(|name| *mock.get::<*mut i32>(name.as_bytes()).unwrap());
        let steps =
            ["OpenKFD", "AcquireSystemProperties", "AllocMemory", "MapMemoryToGPU", "CreateQueue"];
        for (step, name) in (1..).zip(steps) {
            (*fail_at, *calls) = (step, 0);
            let error = Queue::create(path.as_os_str(), 3, None, 4096).err().unwrap();
            assert!(error.to_string().contains(name), "{error}");
            assert_eq!(*held, 0, "after {name}");
        }
        *fail_at = 0;
        let queue = Queue::create(path.as_os_str(), 3, None, 4096).unwrap();
        let words = [Word::ReadPointer, Word::WritePointer, Word::Doorbell, Word::Ring(4088)];
        assert_eq!(words.map(|word| queue.word(word).load(SeqCst)), [11, 22, 33, 0]);
        drop(queue);
        assert!(Queue::create(path.as_os_str(), 3, Some(5), 4096).is_err());
        drop(Queue::create(path.as_os_str(), 3, Some(6), 4096).unwrap());
        assert_eq!(*held, 0);
    }
}
