"""`joint`: a low-rank multi-task AUC model with population, environment and site nodes.

**Model** (`nodes`). There are d columns and T tasks. A person with the scaled columns x, in the
subgroups g, at site l in environment e, has the T scores

    s = xᵀ(M + Σ_g Δ_g + Δ_e + Δ_l)·Nᵀ.

M is the root, Δ_g and Δ_e are nodes, and Δ_l is the site's leaf. Each is d × rank, and N is
T × rank. The coordinator fits all but the leaf, with Δ_l = 0 and with x centred within each site.

**Objective** (`loss`, `prior`). With ℓ the loss of one label, which has the weight m,

    F = Σ_rows Σ_tasks m·ℓ(s, y) + ½ tr(MᵀD⁻¹M) + ½ Σ_nodes tr(ΔᵀH⁻¹Δ) ÷ τ².

D is diagonal, and holds a prior variance for each column. H is made from it, as
`Hierarchy.departure_variances`, and each level of nodes has its own τ. D, N and τ are chosen by
marginal likelihood. With one task and exact sums, the root converges to the minimum of F. Otherwise
the update also allows for noise, and for tasks whose residuals are correlated and so repeat each
other's evidence.

**Update** (`hierarchy`). In round k the sites sum g_k = −∂(loss) ÷ ∂W at the current W_k = M·Nᵀ,
with each person's term clipped (`clipping`). Task t's Hessian is taken to be I_t·G, where G is one
person's Gram matrix and I_t the task's information. With ρ_t the part that clipping leaves,

    Y_k = G·W_k + g_k·diag(ρ·I)⁻¹

is a noisy observation of G·W, whatever W_k was (`observations`). A weighted mean Y of all rounds so
far then gives the next W as its posterior mean (`posterior`). With one exact round and one task,
that is Newton's step on F. Each level of nodes is updated likewise, from its own sums (`levels`).

**Variance** (`posterior`). The error in Y has the covariance G ⊗ S from sampling, with S the
covariance between tasks, plus that of the noise. The posterior variance follows from it and the
prior. It decides the shrinkage, the test of convergence, and the prior of each site's `leaf`.

`coordinator` runs the rounds, `site` and `residuals` answer them, and `messages` holds what passes
between them. Halfway, `interactions` may add products of two variables to the columns.
"""
