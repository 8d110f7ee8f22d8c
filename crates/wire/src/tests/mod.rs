mod batches;
mod codecs;
mod data_path;
mod decoding;
mod framing;
mod samples;
mod validation;
