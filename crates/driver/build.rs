//! Embeds the built-in rule and target files, so that adding one takes no change to the code.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let [root, out] =
        ["CARGO_MANIFEST_DIR", "OUT_DIR"].map(|name| PathBuf::from(env::var_os(name).expect("set by Cargo")));
    // `rules` and `targets` here are links to the repository's folders, which `cargo package` follows. Where Git makes
    // no links, as on Windows, the folders are read in place.
    let root = if root.join("rules").is_dir() { root } else { root.join("../..") };
    let folders = [("rules", "rules"), ("rules/devices", "rules"), ("targets", "toml"), ("targets/bases", "toml")];
    for (folder, extension) in folders {
        println!("cargo::rerun-if-changed={}", root.join(folder).display());
        fs::write(out.join(folder.replace('/', "-")).with_extension("rs"), table(&root, folder, extension)?)?;
    }
    Ok(())
}

/// The source of a slice with the stem and the text of each file, in order of name.
fn table(root: &Path, folder: &str, extension: &str) -> io::Result<String> {
    let mut paths = fs::read_dir(root.join(folder))?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths.sort();
    let row = |path: &PathBuf| {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        format!("({stem:?}, include_str!({:?})),\n", path.to_string_lossy())
    };
    Ok(format!("&[\n{}]\n", paths.iter().map(row).collect::<String>()))
}
