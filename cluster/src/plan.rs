//! Tasks as a DataFusion plan: a memory scan with one task in each partition, under a node that runs them.
//!
//! The scan must be DataFusion's own. Ballista cuts only the leaves that it knows down to a task's partition, and would
//! give every task all the partitions of any other.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use highwater_core::bytes::Bytes;

use crate::wire;

/// Ballista tries again at once, and only four times.
const PAUSE_BEFORE_RETRY: Duration = Duration::from_secs(1);

/// Runs a task of a job. Dropping the future cancels it.
pub(crate) type Worker = Arc<dyn Fn(Bytes, Bytes) -> BoxFuture<'static, highwater_core::Result<Bytes>> + Send + Sync>;

/// A task or its result, with the task's index.
pub(crate) type Numbered = (usize, Bytes);

/// The encoded plan that runs `tasks`.
pub(crate) fn encode(job: &Bytes, tasks: &[Numbered]) -> Result<Vec<u8>> {
    let partitions = tasks.iter().map(|task| Ok(vec![to_batch(task)?])).collect::<Result<Vec<_>>>()?;
    let input = MemorySourceConfig::try_new_exec(&partitions, schema(), None)?;
    let plan = Arc::new(RunTasks { job: job.clone(), input, worker: None });
    let mut encoded = Vec::new();
    PhysicalPlanNode::try_from_physical_plan(plan, &Codec::default())?.try_encode(&mut encoded)?;
    Ok(encoded)
}

/// A decoded plan, made ready to run.
pub(crate) fn with_worker(plan: Arc<dyn ExecutionPlan>, worker: &Worker) -> Result<Arc<dyn ExecutionPlan>> {
    let attach = |node: Arc<dyn ExecutionPlan>| match node.downcast_ref::<RunTasks>() {
        Some(tasks) => Ok(Transformed::yes(Arc::new(RunTasks { worker: Some(worker.clone()), ..tasks.clone() }) as _)),
        None => Ok(Transformed::no(node)),
    };
    plan.transform(attach).data()
}

/// The rows that go in and the rows that come out look alike.
fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("task", DataType::UInt64, false),
        Field::new("bytes", DataType::LargeBinary, false),
    ]))
}

fn to_batch((index, bytes): &Numbered) -> Result<RecordBatch> {
    let index: ArrayRef = Arc::new(UInt64Array::from(vec![*index as u64]));
    Ok(RecordBatch::try_new(schema(), vec![index, Arc::new(LargeBinaryArray::from_vec(vec![bytes]))])?)
}

pub(crate) fn from_batch(batch: &RecordBatch) -> Result<Vec<Numbered>> {
    let [indices, bytes] = batch.columns() else { return internal_err!("a batch of tasks has other columns") };
    let columns = indices.as_primitive_opt::<UInt64Type>().zip(bytes.as_binary_opt::<i64>());
    let Some((indices, bytes)) = columns else { return internal_err!("a batch of tasks has other types") };
    Ok((0..batch.num_rows())
        .map(|row| (indices.value(row) as usize, Bytes::copy_from_slice(bytes.value(row))))
        .collect())
}

#[derive(Clone)]
struct RunTasks {
    job: Bytes,
    input: Arc<dyn ExecutionPlan>,
    /// Only an executor has one.
    worker: Option<Worker>,
}

/// Plans are logged, so this shows nothing of the job.
impl fmt::Debug for RunTasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for RunTasks {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for RunTasks {
    fn name(&self) -> &str {
        "HighwaterTasksExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = &children[..] else { return internal_err!("{} has one input", self.name()) };
        Ok(Arc::new(Self { input: input.clone(), ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(worker) = self.worker.clone() else { return internal_err!("only an executor runs tasks") };
        let job = self.job.clone();
        let results = self.input.execute(partition, context)?.and_then(move |batch| {
            let (worker, job) = (worker.clone(), job.clone());
            async move {
                let [(index, task)] = &from_batch(&batch)?[..] else {
                    return internal_err!("a partition has one task");
                };
                match worker(job, task.clone()).await {
                    Ok(result) => to_batch(&(*index, result)),
                    // Ballista retries only what is rooted in an I/O error.
                    Err(error) if error.is_retryable() => {
                        tokio::time::sleep(PAUSE_BEFORE_RETRY).await;
                        Err(DataFusionError::IoError(std::io::Error::other(wire::encode_error(&error))))
                    }
                    Err(error) => Err(exec_datafusion_err!("{}", wire::encode_error(&error))),
                }
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema(), results)))
    }
}

/// Encodes our node as a tag and its job, and leaves Ballista's own nodes to Ballista.
#[derive(Default)]
pub(crate) struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
}

impl Codec {
    /// No protobuf message starts with a zero byte.
    const TAG: &[u8] = b"\0highwater/1\0";
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HighwaterCodec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        ctx: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (Some(job), [input]) = (buf.strip_prefix(Self::TAG), inputs) else {
            return self.ballista.try_decode(buf, inputs, ctx, converter);
        };
        Ok(Arc::new(RunTasks { job: Bytes::copy_from_slice(job), input: input.clone(), worker: None }))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buf: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(tasks) = node.downcast_ref::<RunTasks>() else {
            return self.ballista.try_encode(node, buf, converter);
        };
        buf.extend_from_slice(Self::TAG);
        buf.extend_from_slice(&tasks.job);
        Ok(())
    }
}
