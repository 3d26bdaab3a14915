//! Frames, API versions, the decode guard and record batches.
