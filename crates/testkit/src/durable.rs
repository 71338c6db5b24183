use crate::{Postgres, Redis, free_port};

/// A shared store that keeps what it has confirmed through a crash.
pub trait Durable {
    fn durable() -> Self;
    fn url(&self) -> String;
    fn signal(&self, name: &str);
    fn kill(&mut self);
    fn restart(&mut self);
}

impl Durable for Redis {
    fn durable() -> Self {
        Self::on(free_port(), "appendonly yes\nappendfsync always")
    }

    fn url(&self) -> String {
        self.url()
    }

    fn signal(&self, name: &str) {
        self.process.signal(name);
    }

    fn kill(&mut self) {
        self.process.kill();
    }

    fn restart(&mut self) {
        self.restart();
    }
}

impl Durable for Postgres {
    fn durable() -> Self {
        Self::start()
    }

    fn url(&self) -> String {
        self.url()
    }

    fn signal(&self, name: &str) {
        self.signal(name);
    }

    fn kill(&mut self) {
        self.kill();
    }

    fn restart(&mut self) {
        self.restart();
    }
}

/// Makes two tests of each function that takes a [`Durable`] store.
#[macro_export]
macro_rules! on_each_store {
    ($($test:ident),+ $(,)?) => {
        mod on_redis {
            $(#[test] fn $test() { super::$test(<$crate::Redis as $crate::Durable>::durable()) })+
        }
        mod on_postgres {
            $(#[test] fn $test() { super::$test($crate::Postgres::start()) })+
        }
    };
}
