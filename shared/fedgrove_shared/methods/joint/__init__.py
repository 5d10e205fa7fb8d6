"""`joint`: a multi-task AUC model with a shared root, nodes for groups of people, and site leaves.

**Model** (`nodes`). A person with the row x has a score for each task,

    s = xᵀ(W + Σ Δ),    W = M·Nᵀ.

W is the *root*. The sum is over the *nodes* Δ of the person's environment and subgroups. The root
and each node are d × T, and all are built on the same *task factors*, the columns of N. The
coordinator fits them with x centred within each site. Afterwards each site adds a `leaf` of its
own, which has an intercept, is on the scale of the link, and is not confined to those factors.

**Objective** (`loss`, `prior`). With the nodes, e, δ, D and N held fixed, the root's objective is

    F(W) = Σ_rows Σ_tasks m·ℓ(s, y) + ½ tr(D⁻¹·W·Ω⁻¹·Wᵀ),    Ω = N·Nᵀ.

Those held values are never differentiated, but are set afresh in each round: e and δ from the
scores, and D and N by empirical Bayes with hyperpriors. So the fit seeks a fixed point, at which
they have their final values. With C = 0, unclipped gradients and no limit on the rank, it solves

    g·I^(−½)·R⁻¹·I^(½) = D⁻¹·W·Ω⁻¹.

If R is the identity, as it is for one task, that is the minimum of F. Otherwise it is a generalised
estimating equation, which discounts tasks that repeat each other's evidence. C is 0 only with exact
sums and no sparse column (`observations.one_more_case`). Otherwise g is given less weight.

The nodes do not minimise F. Each is estimated as a contrast with everyone, and is then centred
among its siblings (`posterior`, `levels`).

**Update** (`hierarchy`). In round k the sites sum the gradient g_k at the current W_k. Task t's
Hessian is taken to be I_t·G. As far as that is right,

    Y_k = G·W_k + g_k·diag(ρ·I)⁻¹

is a noisy observation of G·W, whatever W_k was (`observations`). The next W is the posterior mean
given a weighted mean Y of all rounds so far. With one round, one task and C = 0, that is a step of
Fisher scoring on F. The fit is accepted once its ranking has settled, which may be short of the
fixed point (`hierarchy._remaining_error`).

**Variance** (`posterior`). The error in Y has one part from sampling, which is taken at scores of
0, and another from noise. The posterior variance follows from those and the prior. It is a working
variance, for the shrinkage, the test of convergence and each leaf's prior. No interval is built
from it.

**Sums.** `coordinator` runs the rounds, `site` and `residuals` answer them, and `messages` holds
what passes between them. Halfway, `interactions` may add products of two variables to the columns.
A site's code only yields each person's terms. The site's *privacy gate* then scales each person's
total down to a stated Frobenius norm, sums over people, and adds its part of the Gaussian noise. A
*kept* total is noised too, but never leaves the site. A study without noise has *exact sums*, which
are neither clipped nor noised.

**Symbols.** Each has one meaning throughout this package. The indices are j for a column or a
direction, t for a task, q for a task factor, and k for a round. E is an expectation, and a vector
stands for its diagonal matrix in a product of matrices.

| Symbol     | Meaning                                                                | See       |
| ---------- | ---------------------------------------------------------------------- | --------- |
| d, T, n    | The numbers of columns, of tasks, and of people with a task's label    |           |
| x, y, s    | A row of scaled columns, its label, and its score                      | nodes     |
| m          | A label's weight: its exposure or trials, times its row's weight       | residuals |
| W, M, N    | The root, d × T, and its two parts, d × rank and T × rank              | prior     |
| Δ, f       | A node, d × T, and its share of the labelled people                    | levels    |
| μ, V, φ    | A task's mean label, variance function and dispersion                  | loss      |
| u, η       | A task's unit, and a score on the scale of the link, η = u·s           | loss      |
| e, δ, z    | The mean of η, the cases' mean less the controls', and z = η − e       | loss      |
| π, c₊, c₋  | A task's share of cases, and a label's weights as a case and a control | loss      |
| ℓ, A, r    | A label's loss, its margin, and its residual r = −m·∂ℓ ÷ ∂s            | loss      |
| i, I       | A task's information from one person, and from all, I = n·i            | loss      |
| g          | Minus the gradient of the loss, Σ x·rᵀ, which is d × T                 | residuals |
| G          | Σ x·xᵀ ÷ people: the columns' covariance within sites, over everyone   | site      |
| P, L       | The whitening matrix, and the length of a typical whitened row         | hierarchy |
| κ, r₀, r₁  | A label's kurtosis, a typical ‖r‖, and the ‖r‖ at which clipping binds | clipping  |
| ν, χ       | Noise over sampling variance, and the factor by which a term is cut    | clipping  |
| ρ, γ       | The part of a task's signal that clipping leaves, and its score gain   | clipping  |
| Y, ω       | An observation of G·W, and the rounds' weights in it                   | posterior |
| R, S       | The labels' correlation, and Y's sampling covariance, between tasks    | posterior |
| C, Q       | Y's other error: its covariance between columns, and between tasks     | posterior |
| D, D₀, ξ   | The root's prior variances by column, those expected, and their scale  | prior     |
| Ω, Ω₀      | The root's prior covariance between tasks, and that expected           | prior     |
| H, τ       | The shape, by column, and the scale of a node's or a leaf's prior      | hierarchy |
| B, O, λ    | The directions, and the eigenvectors and eigenvalues that give them    | posterior |
| Π, K       | The projector from tasks to task factors, and the covariance it uses   | posterior |
| Θ, Z, v    | The weights and Y in those two bases, and the variance of Z's error    | posterior |
| J, U       | The information and the score statistic of an entry of Θ               | posterior |
| σ², ψ      | That entry's prior variance and shrinkage factor                       | posterior |
| h          | A leverage                                                             | site      |
| β          | A leaf's coefficients                                                  | leaf      |
| ζ          | A variable's standardised main effect, of which products are made      | messages  |
"""
