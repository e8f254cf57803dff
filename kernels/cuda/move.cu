/* Moving keys and values between the slots of a sequence. */
#include "kernels/cuda/pages.cuh"

namespace
{

/* A thread takes eight bytes of a head. */
constexpr uint32_t WORD_VALUES = sizeof(uint2) / sizeof(ps_f16);
constexpr uint32_t MOVE_THREADS = (PS_MAX_HEAD_SIZE / WORD_VALUES + WARP - 1) / WARP * WARP;
/* Moves that are read together, to overlap their waits. None reads what an earlier one wrote. */
constexpr uint32_t AT_ONCE = 4;

/* A head holds an array [PS_PAGE_SLOTS][n_words] from byte `start`. A thread takes the same word of
 * every slot, so no other thread touches what it reads or writes. */
template <class Word>
PS_INLINE void move_words(const ps_move_op &op, uint32_t start, uint32_t n_words)
{
    if (threadIdx.x >= n_words)
        return;
    const ps_move_group group = op.groups[blockIdx.x];
    const ps_slot_move *moves = op.moves + group.first_move;
    const ps_kv_row row = {group.pages, 0, 0, 0};
    const auto word_of = [&](uint32_t slot) {
        const PageHead head = find_head(op.kv, row, slot / PS_PAGE_SLOTS, blockIdx.y);
        return (Word *)((blockIdx.z ? head.values : head.keys) + start) +
               (slot % PS_PAGE_SLOTS * n_words + threadIdx.x);
    };
    for (uint32_t first = 0; first < group.n_moves; first += AT_ONCE) {
        Word words[AT_ONCE];
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            words[i] = *word_of(__ldg(&moves[min(first + i, group.n_moves - 1)].from));
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            if (first + i < group.n_moves)
                *word_of(__ldg(&moves[first + i].to)) = words[i];
    }
}

/* The grid is [group][KV head][keys, any values]. */
__global__ void __launch_bounds__(MOVE_THREADS, LEAST_BLOCKS) move_slots(ps_move_op op)
{
    const uint32_t size = op.kv.head_size;
    const bool is_coded = (blockIdx.z ? op.kv.types.values : op.kv.types.keys) == PS_Q8_0;
    move_words<uint2>(op, 0, (is_coded ? size : size * sizeof(ps_f16)) / sizeof(uint2));
    if (is_coded)
        move_words<ps_f16>(op, PS_PAGE_SLOTS * size, size / PS_KV_BLOCK);
}

} // namespace

cudaError_t ps_cuda_launch_move(cudaStream_t stream, const ps_move_op *op)
{
    const ps_kv_view &kv = op->kv;
    return launch(stream, move_slots, dim3(op->n_groups, kv.n_kv_heads, kv.latent_size ? 1 : 2),
                  blocks_for(kv.head_size, WORD_VALUES * WARP) * WARP, *op);
}
