/// Allowed and refused requests over time, in at most 120 steps however long the log is.
#[derive(serde::Serialize)]
pub struct Timeline {
    /// When the first step starts, in seconds since 1970.
    pub start_s: u64,
    pub step_s: u64,
    /// Allowed, then refused.
    pub steps: Vec<[u64; 2]>,
}

const MOST_STEPS: u64 = 120;

impl Timeline {
    pub fn new() -> Self {
        Self { start_s: 0, step_s: 1, steps: Vec::new() }
    }

    /// Times must not go back.
    pub fn add(&mut self, second: u64, refused: bool) {
        if self.steps.is_empty() {
            self.start_s = second;
        }
        while second - self.start_s >= self.step_s * MOST_STEPS {
            self.widen();
        }
        let at = ((second - self.start_s) / self.step_s) as usize;
        self.steps.resize(at + 1, [0; 2]);
        self.steps[at][usize::from(refused)] += 1;
    }

    /// Steps are round lengths of time, each a multiple of the one before.
    fn widen(&mut self) {
        let round = [5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400];
        let wider = round.into_iter().find(|&step| step > self.step_s).unwrap_or(self.step_s * 2);
        let joined = self.steps.chunks((wider / self.step_s) as usize);
        self.steps =
            joined.map(|steps| [0, 1].map(|at| steps.iter().map(|step| step[at]).sum())).collect();
        self.step_s = wider;
    }
}
