//! Running both sides in turn, and keeping the median round.

use serde_json::json;

#[derive(Clone, Copy)]
pub enum Better {
    Higher(&'static str),
    Lower(&'static str),
}

pub struct Report {
    pub only: String,
    /// Whether callgrind is counting this process's instructions, so that one short round will do.
    pub is_counted: bool,
    rows: Vec<Row>,
    /// Results that are no ratio to one peer.
    notes: String,
}

struct Row {
    name: String,
    better: Better,
    ours: f64,
    peer: f64,
    target: Option<f64>,
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// For each of `N` figures, both sides' values in the round with the median ratio. The machine's
/// speed changes less within a round than between rounds. The sides take turns at going first.
pub fn in_turn<const N: usize>(
    rounds: usize,
    mut ours: impl FnMut() -> [f64; N],
    mut peer: impl FnMut() -> [f64; N],
) -> [[f64; 2]; N] {
    let round = |round: usize| {
        let early = (round % 2 == 1).then(&mut peer);
        [ours(), early.unwrap_or_else(&mut peer)]
    };
    let rounds: Vec<_> = (0..rounds).map(round).collect();
    std::array::from_fn(|at| {
        let mut pairs: Vec<_> = rounds.iter().map(|[ours, peer]| [ours[at], peer[at]]).collect();
        pairs.sort_by(|[a, b], [c, d]| (a / b).total_cmp(&(c / d)));
        pairs[pairs.len() / 2]
    })
}

impl Report {
    pub fn new(only: String) -> Self {
        Self { only, is_counted: false, rows: Vec::new(), notes: String::new() }
    }

    pub fn wants(&self, name: &str) -> bool {
        name.contains(&self.only)
    }

    pub fn add(
        &mut self,
        name: impl Into<String>,
        better: Better,
        [ours, peer]: [f64; 2],
        target: impl Into<Option<f64>>,
    ) {
        let row = Row { name: name.into(), better, ours, peer, target: target.into() };
        eprintln!("{:>8.2}x {}", row.ratio(), row.name);
        self.rows.push(row);
    }

    pub fn note(&mut self, text: String) {
        eprint!("{text}");
        self.notes += &format!("\n{text}");
    }

    pub fn json(&self) -> String {
        let rows = self.rows.iter().filter_map(|row| {
            Some(json!({"name": row.name, "ratio": row.ratio(), "target": row.target?}))
        });
        format!("{:#}", rows.collect::<serde_json::Value>())
    }

    pub fn table(&self) -> String {
        let rows = self.rows.iter().map(|row @ Row { name, ours, peer, .. }| {
            let (Better::Higher(unit) | Better::Lower(unit)) = row.better;
            let [ours, peer] = [ours, peer].map(|value| {
                format!("{value:.0$}", if *value < 10.0 { 2 } else { usize::from(*value < 100.0) })
            });
            format!("| {name} | {unit} | {ours} | {peer} | {:.2} |\n", row.ratio())
        });
        "| Work | Unit | Weirgate | Peer | Ratio |\n|---|---|---|---|---|\n".to_owned()
            + &rows.collect::<String>()
            + &self.notes
    }
}

impl Row {
    /// Higher is better, whatever the unit.
    fn ratio(&self) -> f64 {
        match self.better {
            Better::Higher(_) => self.ours / self.peer,
            Better::Lower(_) => self.peer / self.ours,
        }
    }
}
