mod batches;
mod codecs;
mod decoding;
mod framing;
mod samples;
mod validation;
