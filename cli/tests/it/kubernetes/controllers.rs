//! Trainer, JobSet and Kueue: how `flow` fares under them, and how true their stand-ins are.

mod queues;
mod recorded;
