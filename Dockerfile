# The tokenwait command: docker build -t tokenwait .
FROM node:24-slim AS build
WORKDIR /src
COPY . .
RUN npm ci --include=dev --ignore-scripts && npm run build
# The bundle holds the workspaces, so it needs only the root's own dependencies.
RUN rm -rf node_modules && npm ci --omit=dev --workspaces=false --ignore-scripts

FROM node:24-slim
WORKDIR /app
COPY --from=build /src/package.json /src/LICENSE ./
COPY --from=build /src/node_modules node_modules
COPY --from=build /src/dist dist
# Neither a published port nor a probe reaches the container's own loopback.
ENV NODE_ENV=production TOKENWAIT_HOST=0.0.0.0 TOKENWAIT_ADMIN_HOST=0.0.0.0
# By number, so that Kubernetes can tell that it is not root.
USER 1000:1000
EXPOSE 8080 8081
ENTRYPOINT ["node", "/app/dist/tokenwait.js"]
CMD ["proxy"]
