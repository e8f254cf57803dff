/* The delta rule for the branches of a tree, without a copy of the state.
 *
 * A branch needs only S'k and S'q of its parent's matrix. With a = exp(g), b = sigmoid(beta) and P
 * the matrix before it, an ancestor passes such a question up the path:
 *
 *     S'x = (k.x) u + P'(a x)                      if its u is known from an earlier operation
 *     S'x = b (k.x) v + P'(a (x - b (k.x) k))      otherwise
 *
 * What is left of x at the trunk meets the stored state. So no row waits for another's u, and x
 * never grows, however deep the tree or strong the decay. */
#include "kernels/cuda/delta.cuh"

namespace
{

/* A block's warps take the same head of neighbouring rows, and share its matrix through L1. */
constexpr uint32_t BRANCH_WARPS = 8;
constexpr uint32_t BRANCH_THREADS = BRANCH_WARPS * WARP;

/* S'x = answer + (the matrix reached so far)'x. A lane has four values of each. */
struct Question {
    float4 x, answer;
};

/* An ancestor, in the terms that both formulas share. */
struct Ancestor {
    float4 k, written; /* the latter is u, or b v */
    float decay, erased;

    PS_INLINE void pass_up(Question &question) const
    {
        const float dot = warp_reduce<Sum>(add_dot(0, k, question.x));
        question.answer = add_scaled(question.answer, written, dot);
        question.x = times(add_scaled(question.x, k, -erased * dot), decay);
    }
};

PS_INLINE uint32_t lane_column()
{
    return threadIdx.x % WARP * 4;
}

PS_INLINE Ancestor find_ancestor(const ps_delta_branch_op &op, const ps_cuda_delta_work &work,
                                 const Branch &branch, int32_t number)
{
    const ps_delta_shape &shape = op.view.shape;
    const uint32_t head = blockIdx.y;
    const auto load = [&](const float *values) {
        return four_if(lane_column() < shape.head_size, values + lane_column());
    };
    if (branch.is_new(number)) {
        const HeadRows rows(shape, work, head);
        const size_t row = branch.row_of(number);
        const float2 gates = __ldg(work.gates + row * shape.n_heads + head);
        return {load(rows.k + row * rows.stride), times(load(rows.v + row * rows.stride), gates.y),
                gates.x, gates.y};
    }
    const float *note = find_note(op.view, branch.tree.notes + number);
    return {
        load(note + PS_DELTA_NOTE_KEYS(shape) + PS_DELTA_KEY_HEAD(shape, head) * shape.head_size),
        load(note + PS_DELTA_NOTE_UPDATES(shape) + head * shape.head_size),
        expf(__ldg(note + PS_DELTA_NOTE_DECAYS(shape) + head)), 0};
}

PS_INLINE void ask_trunk(Question &key, Question &query, const float *matrix, uint32_t size)
{
    __shared__ float4 all_asked[BRANCH_WARPS][2][WARP];
    auto &asked = all_asked[threadIdx.x / WARP];
    asked[0][threadIdx.x % WARP] = key.x;
    asked[1][threadIdx.x % WARP] = query.x;
    __syncwarp();
    if (lane_column() >= size)
        return;
#pragma unroll 1
    for (uint32_t first = 0; first < size; first += PS_DELTA_HEAD_STEP) {
        float4 rows[PS_DELTA_HEAD_STEP];
#pragma unroll
        for (uint32_t i = 0; i < PS_DELTA_HEAD_STEP; i++)
            rows[i] = four_at(matrix + ((first + i) * size + lane_column()));
#pragma unroll
        for (uint32_t i = 0; i < PS_DELTA_HEAD_STEP; i += 4) {
            key.answer = add_rows(key.answer, rows + i, asked[0][(first + i) / 4]);
            query.answer = add_rows(query.answer, rows + i, asked[1][(first + i) / 4]);
        }
    }
}

/* One warp for each row and head. */
__global__ void __launch_bounds__(BRANCH_THREADS, LEAST_BLOCKS)
    answer_branches(ps_delta_branch_op op, ps_cuda_delta_work work)
{
    const ps_delta_shape &shape = op.view.shape;
    const uint32_t size = shape.head_size;
    const uint32_t head = blockIdx.y;
    const uint32_t row = blockIdx.x * BRANCH_WARPS + threadIdx.x / WARP;
    const Branch branch(op, row);
    if (!branch.exists)
        return;

    const HeadRows rows(shape, work, head);
    const float4 q = four_if(lane_column() < size, rows.q + row * rows.stride + lane_column());
    const Ancestor own = find_ancestor(op, work, branch, branch.number);
    const float overlap = warp_reduce<Sum>(add_dot(0, own.k, q));
    Question key = {times(own.k, own.decay), zero4()};
    Question query = {times(q, own.decay), zero4()};
#pragma unroll 1
    for (int32_t next = __ldg(branch.parents + branch.number); next >= 0;) {
        const Ancestor ancestor = find_ancestor(op, work, branch, next);
        next = __ldg(branch.parents + next);
        ancestor.pass_up(key);
        ancestor.pass_up(query);
    }
    ask_trunk(key, query, find_state(op.view, branch.tree.state) + head * size * size, size);
    if (lane_column() >= size)
        return;

    const float4 u = add_scaled(own.written, key.answer, -own.erased);
    const uint32_t at = head * size + lane_column();
    float *note = find_note(op.view, branch.tree.notes + branch.number);
    *(float4 *)(note + PS_DELTA_NOTE_UPDATES(shape) + at) = u;
    *(float4 *)(op.rows.out + (size_t)row * shape.n_heads * size + at) =
        add_scaled(query.answer, u, overlap);
}

} // namespace

cudaError_t ps_cuda_launch_delta_branch(cudaStream_t stream, const ps_delta_branch_op *op,
                                        ps_cuda_delta_work work)
{
    const dim3 grid(blocks_for(op->rows.n_rows, BRANCH_WARPS), op->view.shape.n_heads);
    return launch(stream, answer_branches, grid, BRANCH_THREADS, *op, work);
}
