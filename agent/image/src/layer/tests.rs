use std::{collections::BTreeMap, os::unix::fs::MetadataExt};

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::*;

/// An entry: its type, its name, and its content or link target. `@` stands for `skyhook-package`.
type Item = (EntryType, String, String);

fn item(kind: EntryType, name: &str, data: &str) -> Item {
    (kind, name.replace('@', PACKAGE), data.replace('@', PACKAGE))
}

fn file(name: &str, content: &str) -> Item {
    item(EntryType::Regular, name, content)
}

/// Names go into the header raw, because the builder refuses the bad ones.
fn archive(items: &[Item]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, data) in items {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(*kind);
        header.set_mode(0o4755);
        header.set_mtime(1_000_000);
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        let content = if kind.is_file() { data.as_bytes() } else { &[] };
        if kind.is_symlink() || kind.is_hard_link() {
            header.set_link_name_literal(data).unwrap();
        }
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Unpacks to `package` in `dir`, in as many passes as it takes.
fn unpack_in(dir: &Path, layers: &[Vec<u8>]) -> Result<(), Error> {
    let mut borrowed = Some(Vec::new());
    while let Some(wanted) = borrowed {
        let mut unpacker = Unpacker::new(tempfile::tempdir_in(dir)?, wanted)?;
        layers
            .iter()
            .try_for_each(|layer| unpacker.apply(&layer[..]))?;
        borrowed = unpacker.finish(&dir.join("package"))?;
    }
    Ok(())
}

/// Every file's path and content.
fn files(top: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for child in fs::read_dir(top).unwrap().map(Result::unwrap) {
        let name = child.file_name().into_string().unwrap();
        if child.file_type().unwrap().is_dir() {
            found.extend(
                files(&child.path())
                    .into_iter()
                    .map(|(path, content)| (format!("{name}/{path}"), content)),
            );
        } else if child.file_type().unwrap().is_file() {
            found.insert(name, fs::read_to_string(child.path()).unwrap());
        }
    }
    found
}

fn unpacked(layers: &[Vec<u8>]) -> Result<Vec<String>, Error> {
    let dir = tempfile::tempdir().unwrap();
    unpack_in(dir.path(), layers)?;
    Ok(files(&dir.path().join("package"))
        .iter()
        .map(|(path, content)| format!("{path}={content}"))
        .collect())
}

#[test]
fn every_compression_gives_the_same_package() {
    let plain = archive(&[
        file("bin/sh", "no"),
        file("./@/a", "1"),
        file("/@/d/b", "2"),
        file("@-not/c", "no"),
    ]);
    let in_members = plain.chunks(700).flat_map(gzip).collect();
    for layer in [
        gzip(&plain),
        in_members,
        zstd::encode_all(&plain[..], 1).unwrap(),
        plain,
    ] {
        assert_eq!(unpacked(&[layer]).unwrap(), ["a=1", "d/b=2"]);
    }
}

#[test]
fn whiteouts_hide_only_lower_layers() {
    let lower = archive(&[
        file("@/gone", ""),
        file("@/kept", "1"),
        file("@/d/old", ""),
        file("@/d/e/old", ""),
    ]);
    let upper = archive(&[
        file("@/.wh.gone", ""),
        file("@/d/e/new", "2"),
        file("@/d/.wh..wh..opq", ""),
    ]);
    assert_eq!(
        unpacked(&[lower.clone(), upper]).unwrap(),
        ["d/e/new=2", "kept=1"]
    );
    let afresh = archive(&[file(".wh.@", ""), file("@/only", "3")]);
    assert_eq!(unpacked(&[lower, afresh]).unwrap(), ["only=3"]);
}

#[test]
fn hard_links_survive_even_to_a_file_outside_the_package() {
    let link = |name, target| item(EntryType::Link, name, target);
    let layer = archive(&[
        file("bin/busybox", "elf"),
        link("@/sh", "bin/busybox"),
        link("@/ls", "@/sh"),
    ]);
    let dir = tempfile::tempdir().unwrap();
    unpack_in(dir.path(), &[layer]).unwrap();
    assert_eq!(fs::read(dir.path().join("package/ls")).unwrap(), b"elf");
    let found = fs::metadata(dir.path().join("package/sh")).unwrap();
    assert_eq!(
        (found.nlink(), found.mode() & 0o7777, found.mtime()),
        (2, 0o4755, 1_000_000)
    );
}

#[test]
fn replacing_one_name_of_a_file_leaves_the_other() {
    let lower = archive(&[file("@/a", "old"), item(EntryType::Link, "@/b", "@/a")]);
    assert_eq!(
        unpacked(&[lower, archive(&[file("@/a", "new")])]).unwrap(),
        ["a=new", "b=old"]
    );
}

#[test]
fn a_link_within_the_package_is_followed() {
    let layer = archive(&[
        file("@/usr/lib/a", "1"),
        item(EntryType::Symlink, "@/lib", "usr/lib"),
        file("@/lib/b", "2"),
    ]);
    assert_eq!(unpacked(&[layer]).unwrap(), ["usr/lib/a=1", "usr/lib/b=2"]);
}

#[test]
fn a_malformed_layer_is_refused_with_its_cause() {
    let whole = archive(&[file("@/a", &"x".repeat(2000))]);
    for (layer, cause) in [
        (archive(&[file("@/../a", "")]), "`..`"),
        (archive(&[file("@/.wh...", "")]), "names no file"),
        (
            archive(&[item(EntryType::Symlink, "@/up", ".."), file("@/up/a", "")]),
            "leads out",
        ),
        (
            archive(&[item(EntryType::Symlink, "@", "elsewhere")]),
            "must be a folder",
        ),
        (
            archive(&[item(EntryType::Link, "@/a", "etc/absent")]),
            "not a file of the image",
        ),
        (archive(&[file("bin/sh", "")]), "not a package"),
        (whole[..1000].to_vec(), "ends in the middle"),
        (vec![b'x'; 2000], "not a tar archive"),
    ] {
        let error = unpacked(&[layer]).unwrap_err();
        assert!(
            error.kind == ErrorKind::InvalidImage && error.message.contains(cause),
            "{cause}: {error:?}"
        );
    }
}

#[test]
fn a_huge_file_is_refused_before_it_is_written() {
    for (path, size) in [
        ("skyhook-package/huge", MAX_BYTES + 1),
        ("elsewhere", 2 * MAX_BYTES + 1),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_path(path).unwrap();
        header.set_size(size);
        header.set_cksum();
        assert_eq!(
            unpacked(&[header.as_bytes().to_vec()]).unwrap_err().kind,
            ErrorKind::TooLarge
        );
    }
}

#[test]
fn endless_links_to_files_outside_are_not_held_in_memory() {
    let mut builder = tar::Builder::new(Vec::new());
    for number in 0..20 {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(EntryType::Link);
        header.set_size(0);
        header.set_mode(0o644);
        builder
            .append_link(
                &mut header,
                format!("{PACKAGE}/{number}"),
                format!("{number:060000}"),
            )
            .unwrap();
    }
    assert_eq!(
        unpacked(&[builder.into_inner().unwrap()]).unwrap_err().kind,
        ErrorKind::TooLarge
    );
}

#[test]
fn a_huge_name_is_not_held_in_memory() {
    let mut builder = tar::Builder::new(Vec::new());
    builder
        .append_data(
            &mut tar::Header::new_gnu(),
            "x".repeat(2 << 20),
            io::empty(),
        )
        .unwrap();
    let error = unpacked(&[builder.into_inner().unwrap()]).unwrap_err();
    assert!(error.message.contains("over 1 MiB"), "{error}");
}

fn path(parts: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(select(parts), 1..4).prop_map(|parts| parts.join("/"))
}

/// `OUTSIDE` stands for the absolute path of a folder beside the staging folder.
fn hostile_item() -> impl Strategy<Value = Item> {
    let kind = select(
        &[
            EntryType::Regular,
            EntryType::Directory,
            EntryType::Symlink,
            EntryType::Link,
        ][..],
    );
    let name = path(&["a", "a", "b", "b", "canary", ".wh.canary", ".wh..wh..opq"]);
    let targets = [
        "OUTSIDE",
        "OUTSIDE/canary",
        "../../../outside",
        "..",
        ".",
        "a",
        "b",
        "@/a",
        "@/a/canary",
    ];
    (kind, name, select(targets.to_vec()))
        .prop_map(|(kind, name, target)| item(kind, &format!("@/{name}"), target))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..ProptestConfig::default() })]

    #[test]
    fn no_layer_touches_anything_outside_its_folder(mut layers in vec(vec(hostile_item(), 1..6), 1..3)) {
        let dir = tempfile::tempdir().unwrap();
        let outside = dir.path().join("outside");
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("canary"), "alive").unwrap();
        let observe = || {
            let stamp = |path: PathBuf| fs::metadata(path).map(|m| (m.mode(), m.nlink(), m.mtime())).ok();
            (files(&outside), stamp(outside.clone()), stamp(outside.join("canary")))
        };
        let before = observe();
        for (_, _, data) in layers.iter_mut().flatten() {
            *data = data.replace("OUTSIDE", outside.to_str().unwrap());
        }
        let outcome = unpack_in(dir.path(), &layers.iter().map(|items| archive(items)).collect::<Vec<_>>());
        prop_assert_eq!(observe(), before);
        prop_assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1 + usize::from(outcome.is_ok()));
    }

    #[test]
    fn a_damaged_layer_unpacks_or_is_refused_in_a_few_words(
        items in vec(hostile_item(), 1..6),
        damage in vec((0..3072_usize, select(&b"\0\xff/.07LKxgS12"[..])), 1..12),
        compression in 0..3,
    ) {
        let mut layer = archive(&items);
        let spoil = |layer: &mut [u8]| damage.iter().for_each(|(at, byte)| layer[at % layer.len()] = *byte);
        spoil(&mut layer);
        // With a wrong checksum the reader would look no further.
        for block in layer.chunks_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
        if compression > 0 {
            layer = if compression == 1 { gzip(&layer) } else { zstd::encode_all(&layer[..], 1).unwrap() };
            spoil(&mut layer[12..]);
        }
        let dir = tempfile::tempdir().unwrap();
        let outcome = unpack_in(dir.path(), &[layer]);
        prop_assert_eq!(fs::read_dir(dir.path()).unwrap().count(), usize::from(outcome.is_ok()));
        prop_assert!(outcome.err().is_none_or(|error| error.message.len() < 2000));
    }

    #[test]
    fn layers_stack_as_a_map_of_paths_does(
        layers in vec((vec(path(&["a", "b"]), 0..3), vec(path(&["a", "b"]), 0..4)), 1..4),
    ) {
        let mut model = BTreeMap::<String, usize>::new();
        let mut archives = Vec::new();
        for (number, (hidden, written)) in layers.iter().enumerate() {
            let mut items = vec![item(EntryType::Directory, "@", "")];
            for path in hidden {
                model.retain(|old, _| !Path::new(old).starts_with(path));
            }
            for path in written {
                model.retain(|old, _| !Path::new(old).starts_with(path) && !Path::new(path).starts_with(old));
                model.insert(path.clone(), number);
                items.push(file(&format!("@/{path}"), &number.to_string()));
            }
            // After the layer's own files, which they must spare.
            for (folder, name) in hidden.iter().map(|path| path.split_at(path.len() - 1)) {
                items.push(file(&format!("@/{folder}.wh.{name}"), ""));
            }
            archives.push(archive(&items));
        }
        let expected: Vec<_> = model.iter().map(|(path, number)| format!("{path}={number}")).collect();
        prop_assert_eq!(unpacked(&archives).unwrap(), expected);
    }
}
