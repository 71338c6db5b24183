//! What the listeners share: the engine, the metrics and the access log.

use std::sync::Arc;

use tokio::sync::SetOnce;
use weirgate_rules::config::Config;
use weirgate_rules::engine::Engine;

use super::access_log::AccessLog;
use super::fleet::Fleet;
use super::instruments::Instruments;
use super::metrics::Metrics;

pub struct Gateway {
    pub engine: Arc<Engine>,
    pub metrics: Arc<Metrics>,
    pub fleet: Fleet,
    pub access_log: Option<Arc<AccessLog>>,
    draining: SetOnce<()>,
}

impl Gateway {
    pub fn new(config: Config, metrics: Metrics, max_waiting: usize) -> anyhow::Result<Self> {
        let metrics = Arc::new(metrics);
        let instruments = Instruments::new(metrics.clone(), &config.settings);
        let engine = Arc::new(Engine::new(config, Arc::new(instruments), max_waiting)?);
        let start_log = |target| AccessLog::start(target, metrics.dropped_access_lines.clone());
        let access_log = engine.started_with.access_log.clone().map(start_log).transpose()?;
        Ok(Self {
            fleet: Fleet::new(&engine),
            engine,
            metrics,
            access_log,
            draining: SetOnce::new(),
        })
    }

    pub fn begin_draining(&self) {
        _ = self.draining.set(());
    }

    pub fn is_draining(&self) -> bool {
        self.draining.initialized()
    }

    pub async fn draining(&self) {
        self.draining.wait().await;
    }
}
