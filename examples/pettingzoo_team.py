"""Teams of random sensors on one scene. Each pixel is rewarded once, so each extra sensor adds less."""

from glimpse_gym.multi import team_env

for team_size in (1, 2, 4):
    env, total_reward = team_env("GlimpseImage-v0", agents=team_size), 0.0
    for index, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(index)
    for seed in range(100):
        env.reset(seed=seed)
        actions = {agent: env.action_space(agent).sample() for agent in env.agents}
        observations, rewards, terminations, truncations, infos = env.step(actions)
        total_reward += rewards["sensor_0"]
    print(f"{team_size} sensor(s): the first step removes an error of {total_reward / 100:.4f}")
