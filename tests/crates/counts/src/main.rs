//! Prints the work of wavebell's put beside MORI's, as a Markdown table.

use std::process::ExitCode;
use wavebell_core::Family;
use wavebell_counts::measure::{Figures, Library, SEEDS, WAVES};
use wavebell_counts::mori::{self, Mori};
use wavebell_counts::ours::Wavebell;
use wavebell_gfx942::CodeObject;

const USAGE: &str = "usage: wavebell-counts CODE_OBJECT

CODE_OBJECT is what `wavebell build --arch gfx942` wrote. For MORI's column, set
WAVEBELL_MORI_INCLUDE and WAVEBELL_HIP_INCLUDE to the folders of MORI's and HIP's headers.";

type Row = (&'static str, fn(&Figures) -> String);

const ROWS: [Row; 18] = [
    ("WQE write, in the code: instructions", |f| f.wqe_write.instructions.to_string()),
    ("WQE write, in the code: branches", |f| f.wqe_write.branches.to_string()),
    ("put, in the code: instructions", |f| f.put.instructions.to_string()),
    ("put, in the code: VGPRs", |f| f.put.vgprs.to_string()),
    ("put, in the code: bytes of scratch", |f| f.put.scratch_bytes.to_string()),
    ("put, in the code: flat stores", |f| f.put.flat_stores.to_string()),
    ("put, in the code: `buffer_wbl2`", |f| f.put.write_backs.to_string()),
    ("put, in the code: `buffer_inv`", |f| f.put.invalidates.to_string()),
    ("put alone, executed: instructions, one lane", |f| f.alone.instructions.to_string()),
    ("put alone, executed: instructions, 64 lanes", |f| f.full_wave.instructions.to_string()),
    ("put alone, executed: `buffer_wbl2`", |f| f.alone.write_backs.to_string()),
    ("put alone, executed: `buffer_inv`", |f| f.alone.invalidates.to_string()),
    ("put alone: dependent vector round trips before the doorbell", |f| {
        f.round_trips.vector.to_string()
    }),
    ("put alone: the same, with scalar loads", |f| f.round_trips.with_scalar.to_string()),
    ("put on a shared QP, executed: instructions", |f| format!("{:.0}", f.contended.instructions)),
    ("put on a shared QP, executed: `buffer_wbl2`", |f| format!("{:.2}", f.contended.write_backs)),
    ("put on a shared QP, executed: `buffer_inv`", |f| format!("{:.2}", f.contended.invalidates)),
    ("put on a shared QP, executed: doorbells", |f| format!("{:.2}", f.contended.doorbells)),
];

fn column<L: Library>(code: &CodeObject) -> Result<Vec<Figures>, String> {
    Family::ALL.iter().map(|&family| Figures::of::<L>(code, family)).collect()
}

fn print_table(path: &str) -> Result<(), String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    let code = CodeObject::parse(&bytes).map_err(|error| format!("{path}: {error}"))?;
    let ours = column::<Wavebell>(&code).map_err(|why| format!("wavebell: {why}"))?;
    let theirs = mori::compile_or_skip().map(|code| column::<Mori>(&code)).transpose();
    let theirs = theirs.map_err(|why| format!("MORI: {why}"))?;

    println!("Counts of work on gfx942, not times. Each cell is mlx5 / bnxt / ionic.\n");
    println!("| | wavebell | MORI |\n|---|---|---|");
    for (label, figure) in ROWS {
        let cell = |column: &[Figures]| column.iter().map(figure).collect::<Vec<_>>().join(" / ");
        println!(
            "| {label} | {} | {} |",
            cell(&ours),
            theirs.as_deref().map_or("skipped".into(), cell)
        );
    }
    println!("\nRound trips include the probe's load of its request.");
    println!(
        "On the shared QP, {WAVES} waves post from one lane each; a figure is the mean for one wave over {SEEDS} schedules."
    );
    println!("Its instructions include spinning, so they depend on the interpreter's scheduler.");
    Ok(())
}

fn main() -> ExitCode {
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [path] if !path.starts_with('-') => match print_table(path) {
            Ok(()) => ExitCode::SUCCESS,
            Err(why) => {
                eprintln!("error: {why}");
                ExitCode::FAILURE
            }
        },
        _ => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}
